"""Which register tile each processor gets, from what LLVM reports of it."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numba
import pytest

from hesched.backends.numba import vectors


@pytest.mark.parametrize(
    ("machine", "reported", "expected"),
    [
        pytest.param("arm64", [], ("NEON", 4, 6, 4), id="Apple Silicon"),
        pytest.param("arm64", None, ("NEON", 4, 6, 4), id="Apple Silicon, if llvmlite raises"),
        pytest.param("aarch64", ["crc", "fp-armv8", "lse", "neon", "sve"], ("NEON", 4, 6, 4), id="Linux on Arm"),
        pytest.param("aarch64", [], ("NEON", 4, 6, 4), id="Linux on Arm, without /proc"),
        pytest.param("x86_64", ["sse4.2"], ("128-bit", 4, 6, 2), id="Rosetta"),
        pytest.param("x86_64", [], ("128-bit", 4, 6, 2), id="unknown x86"),
        pytest.param("x86_64", ["avx", "avx2"], ("AVX", 8, 6, 2), id="Haswell"),
        pytest.param("x86_64", ["avx", "avx512f"], ("AVX-512", 16, 6, 4), id="Skylake"),
    ],
)
def test_the_tile_suits_the_processor(machine, reported, expected, monkeypatch):
    def features():
        if reported is None:
            raise RuntimeError("failed to get host cpu features.")
        return llvm.FeatureMap(dict.fromkeys(reported, True))

    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(llvm, "get_host_cpu_features", features)
    monkeypatch.setattr(numba.config, "CPU_FEATURES", None)
    monkeypatch.setattr(numba.config, "ENABLE_AVX", True)
    assert vectors._target() == expected


_TILE = """
import sys
import llvmlite.binding
import numba
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from hesched.backends.numba import vectors

source = open(vectors.__file__, encoding="utf-8").read()
exec(source.replace("TARGET = _target()", f"TARGET = Target{sys.argv[1]}"), vars(vectors))
from hesched.backends.numba import dots, tiles


def as_a_call(builder, name, result, *operands):  # numba compiles for this processor, which may lack the instruction.
    llvmlite.binding.add_symbol(f"later.{name}", 1)
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(get_or_insert_function(builder.module, kind, f"later.{name}"), operands)


dots.emit_intrinsic = as_a_call
pairs, quads = dots.dots_for(sys.argv[2].split(","))
strip = tiles.strip_of(tiles.TILE_ROWS, vectors.TARGET.tile_vectors, (quads or pairs) if sys.argv[2] else None)


@numba.cfunc(types.none(types.CPointer(types.Tuple(tiles._Strip()))))
def kernel(arguments):
    strip(*arguments[0])


print(kernel.inspect_llvm().replace("@later.", "@llvm."))
"""


NEON, AVX, AVX_512 = ("NEON", 4, 6, 4), ("AVX", 8, 6, 2), ("AVX-512", 16, 6, 4)
ARM, X86 = ("arm64-apple-darwin", r"\tb\.\w+\t", "[sp"), ("x86_64-linux-gnu", r"\tj\w+\t", "(%rsp")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "family", "cpu", "features", "multiply_add"),
    [
        pytest.param(NEON, ARM, "apple-m1", "", r"fmla\.4s\s+(v\d+)", id="NEON"),
        pytest.param(AVX, X86, "haswell", "", r"vfmadd\w+\s.*(%ymm\d+)", id="AVX"),
        pytest.param(AVX_512, X86, "znver4", "", r"vfmadd\w+\s.*(%zmm\d+)", id="AVX-512"),
        pytest.param(NEON, ARM, "apple-m1", "+dotprod", r"sdot\.4s\s+(v\d+)", id="sdot"),
        pytest.param(AVX, X86, "alderlake", "+avxvnni", r"vpdpbusd\s.*(%ymm\d+)", id="AVX-VNNI"),
        pytest.param(AVX_512, X86, "cascadelake", "+avx512vnni", r"vpdpbusd\s.*(%zmm\d+)", id="AVX-512 VNNI"),
        pytest.param(AVX_512, X86, "skx", "+avx512bw", r"vpaddd\s.*(%zmm\d+)", id="AVX-512 pairs"),
    ],
)
def test_the_whole_tile_stays_in_registers(target, family, cpu, features, multiply_add):
    """LLVM emits the tile's loop for each processor. It is read here, and not run."""
    triple, branch, stack = family
    no_features = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    command, root = [sys.executable, "-c", _TILE, repr(target), features], Path(__file__).parents[2]
    code = subprocess.run(command, env=no_features, cwd=root, capture_output=True, text=True, check=True).stdout
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    try:
        machine = llvm.Target.from_triple(triple).create_target_machine(cpu=cpu)
    except RuntimeError:
        pytest.skip(f"this llvmlite emits no code for {triple}")
    module = llvm.parse_assembly(code)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)

    blocks = re.split(r"\n\S+:", machine.emit_assembly(module))
    (loop,) = (
        re.split(branch, block)[0]
        for block in blocks
        if re.search(multiply_add, block) and re.search("prefetch|prfm", block)
    )
    sums = re.findall(multiply_add, loop)
    assert len(set(sums)) == len(sums) == target[2] * target[3]
    assert stack not in loop
