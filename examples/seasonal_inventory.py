"""What a service level costs a shop with seasonal demand."""

import beliefkit as bk
from beliefkit.models import SeasonalInventory

shop = SeasonalInventory()
free = bk.solve(shop)
print(f"With no promise, the year's profit is {free.value:.2f}.")

for service_level in (0.90, 0.95, 0.99):
    # The expected number of months in which some demand is lost.
    promise = bk.AtMost(shop.stockout, (1 - service_level) * shop.horizon)
    solution = bk.solve(shop, constraints=[promise])
    print(f"Meeting all demand in {service_level:.0%} of months, it is {solution.value:.2f}.")
