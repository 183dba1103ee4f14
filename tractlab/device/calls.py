"""Programs that run one kernel."""

from collections.abc import Sequence

from tractlab.device.base import Address, Call, Device, Kernel, Program


def program_of(device: Device, kernel: Kernel, *calls: Sequence[Address]) -> Program:
    """One call on each set of operands, in a row. The program owns the scratch, which its calls share."""
    scratch = [Address(device.allocate(kernel.scratch))] if kernel.scratch else []
    return device.record([Call(kernel, (*operands, *scratch)) for operands in calls])
