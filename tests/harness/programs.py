"""Building and running C and C++ programs against the built library."""

from pathlib import Path

from . import ROOT, run

# Threads that end with the process, and the standard library's own caches, are no leaks.
VALGRIND = ["valgrind", "-q", "--error-exitcode=99", "--leak-check=full", "--errors-for-leak-kinds=definite,indirect"]


def compile_program(source, built, folder, link=True):
    source = ROOT / source
    standard = 17 if "drmaa2.hpp" in source.read_text() else 11
    compiler = ["g++", f"-std=c++{standard}"] if source.suffix == ".cpp" else ["gcc", "-std=c99"]
    libraries = [f"-L{built}", f"-Wl,-rpath,{built}", "-ldrmaa"] if link else ["-ldl"]
    program = Path(folder, source.stem)
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    run(*compiler, *strict, "-g", "-pthread", f"-I{ROOT}/include", source, "-o", program, *libraries)
    return program
