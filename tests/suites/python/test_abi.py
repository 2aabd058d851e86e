"""The package's layouts, constants and signatures, against include/drmaa2.h as the C compiler reads it."""

import ctypes
import re
from pathlib import Path

from harness import ROOT, run


def assert_in_c(facts):
    """Compiles each as a static assertion."""
    lines = [f'static_assert({fact}, "");' for fact in facts]
    prologue = """
        #include <drmaa2.h>
        #include <cstddef>
        #include <string_view>
        #include <type_traits>
        // What matters to a call: whether it is a pointer, an integer or nothing, and how wide.
        template <class T>
        constexpr int shape = std::is_pointer_v<T> ? -1 : std::is_floating_point_v<T> ? -2 : sizeof(T);
        template <> constexpr int shape<void> = 0;
        template <int...> struct shapes;
        template <class R, class... A> shapes<shape<R>, shape<A>...> *signature(R (*)(A...));
    """
    Path("abi.cpp").write_text(prologue + "\n".join(lines))
    run("c++", "-std=c++17", "-fsyntax-only", f"-I{ROOT}/include", "abi.cpp")


def shape(kind):
    special = {None: 0, ctypes.c_void_p: -1, ctypes.c_char_p: -1, ctypes.c_float: -2}
    return special[kind] if kind in special else ctypes.sizeof(kind)


def test_struct_layouts(libdrmaa):
    facts = []
    for struct in ctypes.Structure.__subclasses__():
        if struct.__module__ == "libdrmaa._abi":
            name = f"drmaa2_{struct.__name__.lower()}_s"
            facts.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
            for field, kind in struct._fields_:
                facts.append(f"offsetof({name}, {field}) == {getattr(struct, field).offset}")
                facts.append(f"shape<decltype({name}::{field})> == {shape(kind)}")
    assert len(facts) > 100
    assert_in_c(facts)


def test_signatures(libdrmaa):
    assert_in_c(
        f"std::is_same_v<decltype(signature(drmaa2_{name})), shapes<{', '.join(str(shape(kind)) for kind in kinds)}> *>"
        for name, kinds in libdrmaa._abi.FUNCTIONS.items()
    )


def test_constants(libdrmaa):
    abi = libdrmaa._abi
    numbers = {name: value for name, value in vars(abi).items() if name.isupper() and isinstance(value, int)}
    numbers |= {state.name: state.value for state in libdrmaa.State}
    numbers |= {name: number for names in (abi.OS, abi.CPU) for number, name in enumerate(names.split())}
    renamed = {"Denied": "DeniedByDrms", "CommunicationError": "DrmCommunication", "InternalError": "Internal"}
    for code, error in libdrmaa._errors.BY_CODE.items():
        numbers[re.sub("(?<=.)(?=[A-Z])", "_", renamed.get(error.__name__, error.__name__)).upper()] = code
    facts = [f"DRMAA2_{name} == {value}" for name, value in numbers.items()]
    assert_in_c(
        facts + [f'std::string_view(DRMAA2_{name}) == "{getattr(abi, name)}"' for name in ("INDEX", "HOME_DIR")]
    )
