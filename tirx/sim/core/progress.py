from tirx.sim.core.machine import Group, Machine
from tirx.sim.core.values import Values


class Progress:
    def __init__(self, machine: Machine) -> None:
        self.machine, self.next_look, self.is_doubted = machine, machine.run.max_steps, False

    def announce(self) -> None:
        for observer in self.machine.run.observers:
            observer.advanced(self.machine.launch, self.machine.launch.started)

    def note_gap(self, group: Group, gap: Values) -> None:
        pass

    def look(self, group: Group, jump: int) -> None:
        who = self.machine.describe(int(group.ids[0]))
        group.run.out_of_steps(self.machine.code[jump].loc, f"{who} is still in this loop")
