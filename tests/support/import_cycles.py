"""An import-linter contract that forbids cycles between modules.

Imports inside functions and under TYPE_CHECKING count. The built-in `acyclic_siblings` contract judges whole
subpackages, so it would also forbid two packages that each use a different module of the other.
"""

from importlinter import Contract, ContractCheck, output


class NoCycles(Contract):
    def check(self, graph, verbose, **_):
        cycles, reported = [], set()
        for module in sorted(graph.modules):
            if module in reported:
                continue
            tangle = graph.find_upstream_modules(module) & graph.find_downstream_modules(module)
            if tangle:
                reported |= tangle
                first_steps = sorted(graph.find_modules_directly_imported_by(module) & tangle)
                cycles.append(
                    [module, *min((graph.find_shortest_chain(it, module) for it in first_steps), key=len)]
                )
        return ContractCheck(kept=not cycles, metadata={"cycles": cycles})

    def render_broken_contract(self, check):
        for cycle in check.metadata["cycles"]:
            output.print_error(" -> ".join(cycle), bold=False)
