"""Runs the build's workload in a fresh process, and reports what it misses. `test_precompile.py` reads that."""

import gc
import json

from streamlearn.compiled.compiling import KERNELS
from streamlearn.worker.warm_up import OBJECTS_BETWEEN_COLLECTIONS, warm_up
from streamlearn.worker.workload import all_settings, run_workload
from tests.compiled.bounds_run import kernels, run_everything


def signatures():
    return {(name, types) for name, kernel in kernels() for types in kernel.signatures}


def is_linked_into_another(name):
    """A kernel that only others call isn't loaded when they come from the cache. Its symbol is in their code."""
    mangled = "".join(f"{len(part)}{part}" for part in name.split("."))
    results = [result for kernel in KERNELS.values() for result in kernel.overloads.values()]
    modules = [result.library._get_module_for_linking() for result in results]
    return any(mangled in symbol.name for module in modules for symbol in module.global_variables)


if __name__ == "__main__":
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    on_import = signatures()
    run_workload()
    built = signatures()
    uncalled = {name for name, kernel in kernels() if not kernel.signatures and not is_linked_into_another(name)}
    for settings in all_settings():
        warm_up(settings)
    list(run_everything())
    report = {
        "signatures": len(built),
        "called on import": sorted(name for name, _ in on_import),
        "never called": sorted(uncalled),
        "called with other types": sorted(f"{name}{types}" for name, types in signatures() - built),
    }
    print(json.dumps(report))
