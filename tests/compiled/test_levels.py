"""Which precompiled code a process may run. A wrong choice would end it with an illegal instruction."""

import platform

import numba
import pytest
from llvmlite import binding

from streamlearn.compiled.precompiled import all_levels, best_level

CORE_2 = "64bit cmov cx16 sahf sse sse2 sse3 ssse3"
NEHALEM = f"{CORE_2} crc32 popcnt sse4.1 sse4.2"
IVY_BRIDGE = f"{NEHALEM} avx f16c xsave"
HASWELL = f"{IVY_BRIDGE} avx2 bmi bmi2 fma lzcnt movbe"
KNIGHTS_LANDING = f"{HASWELL} avx512cd avx512f"
SKYLAKE_SERVER = f"{KNIGHTS_LANDING} avx512bw avx512dq avx512vl"


@pytest.fixture
def level_on(monkeypatch):
    """Takes the features that LLVM finds, and the user's settings of Numba."""

    def choose(features, machine="x86_64", **settings):
        found = binding.FeatureMap(dict.fromkeys(SKYLAKE_SERVER.split(), False) | dict.fromkeys(features.split(), True))
        monkeypatch.setattr(binding, "get_host_cpu_features", lambda: found)
        monkeypatch.setattr(platform, "machine", lambda: machine)
        for name, value in ({"CPU_NAME": None, "CPU_FEATURES": None, "ENABLE_AVX": True} | settings).items():
            monkeypatch.setattr(numba.config, name, value)
        return best_level()

    return choose


@pytest.mark.parametrize(
    ("features", "level"),
    [
        ("", None),
        (CORE_2, None),
        (NEHALEM, "x86-64-v2"),
        (IVY_BRIDGE, "x86-64-v2"),
        (HASWELL, "x86-64-v3"),
        (HASWELL.replace(" fma", ""), "x86-64-v2"),
        (KNIGHTS_LANDING, "x86-64-v3"),
        (SKYLAKE_SERVER, "x86-64-v4"),
        (SKYLAKE_SERVER.replace(" movbe", ""), "x86-64-v2"),
    ],
)
def test_a_cpu_gets_the_highest_level_of_which_it_has_every_feature(level_on, features, level):
    assert level_on(features) == level


def test_arm64_has_one_level_and_other_architectures_have_none(level_on):
    assert [level_on("neon", "aarch64"), level_on("altivec", "ppc64le")] == ["generic", None]


@pytest.mark.parametrize(
    ("settings", "level"),
    [
        ({"CPU_NAME": "x86-64-v2"}, "x86-64-v2"),
        ({"CPU_NAME": "x86-64-v2", "CPU_FEATURES": ""}, "x86-64-v2"),
        ({"CPU_NAME": "x86-64-v4"}, None),
        ({"CPU_NAME": "znver3"}, None),
        ({"CPU_NAME": "generic", "CPU_FEATURES": ""}, None),
        ({"CPU_NAME": "x86-64-v3", "CPU_FEATURES": "-fma"}, None),
        ({"CPU_FEATURES": ""}, None),
        ({"ENABLE_AVX": False}, "x86-64-v2"),
    ],
)
def test_the_users_own_target_is_respected(level_on, settings, level):
    assert level_on(HASWELL, **settings) == level


def test_llvm_knows_every_feature_by_the_name_used_here():
    assert frozenset().union(*all_levels().values()) <= set(binding.get_host_cpu_features())
