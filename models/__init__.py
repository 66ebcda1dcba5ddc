"""Ready-made problems and studies."""

from typing import Any

from beliefkit.framework.declaring.model import Declared
from beliefkit.models.inventory import SeasonalInventory as SeasonalInventory
from beliefkit.models.pricing import DynamicPricing as DynamicPricing
from beliefkit.models.probe import Probe as Probe
from beliefkit.models.queue_control import QueueControl as QueueControl
from beliefkit.models.random_mdp import RandomMDP as RandomMDP
from beliefkit.models.repair import HiddenRepair as HiddenRepair
from beliefkit.models.repair import MachineRepair as MachineRepair
from beliefkit.models.river_swim import JumpRiverSwim as JumpRiverSwim
from beliefkit.models.river_swim import RiverSwim as RiverSwim
from beliefkit.models.rock_sample import RockSample as RockSample
from beliefkit.models.screening import Screening as Screening
from beliefkit.models.studies import STUDIES as STUDIES
from beliefkit.models.studies import Study as Study
from beliefkit.models.tiger import Tiger as Tiger

# By the name that the command line knows them by.
MODELS: dict[str, type[Declared[Any, Any]]] = {
    "tiger": Tiger,
    "machine-repair": MachineRepair,
    "hidden-repair": HiddenRepair,
    "queue": QueueControl,
    "pricing": DynamicPricing,
    "probe": Probe,
    "rock-sample": RockSample,
    "screening": Screening,
    "inventory": SeasonalInventory,
    "river-swim": RiverSwim,
    "jump-river-swim": JumpRiverSwim,
    "random": RandomMDP,
}
