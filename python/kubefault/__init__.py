"""Labs and faults for pytest: ask for the fixture `kubefault_lab`, and put `fault` around a few lines."""

from .faults import Counters, Faults, NeverFiredError, fault
from .lab import KubefaultError, Lab

__all__ = ["Counters", "Faults", "KubefaultError", "Lab", "NeverFiredError", "fault"]
