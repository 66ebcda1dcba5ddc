"""How fast does the machine wear? Compare three ways to find out while running it."""

import beliefkit as bk
from beliefkit.models import MachineRepair

family = bk.Family.over(MachineRepair(), stay=[0.2, 0.4, 0.6, 0.8])
result = bk.experiment(family, ["ps", "greedy", "idps"], episodes=40, replications=200)

print(result, end="\n\n")
print("Does IDPS lose less than posterior sampling?")
print(result.compare("idps", "ps"))
