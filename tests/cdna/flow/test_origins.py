"""An unknown pointer is taken for a function or a return address only if its origins bear that out."""

import pytest

from cdna.asmkernel import AsmKernel
from cdna.flow import Exit, FlowError, Program
from tests.cdna.flow.test_graph import RETURN, address_of, function

CALL = "s_swappc_b64 s[30:31], s[4:5]"
LOADED = "s_load_dwordx2 s[4:5], s[0:1], 0; s_waitcnt lgkmcnt(0)"
INSIDE = "s_getpc_b64 s[4:5]"
TO_LANES = "v_writelane_b32 v1, s{0}, 2; v_writelane_b32 v1, s{1}, 3"
FROM_LANES = "v_readlane_b32 s{0}, v1, 2; v_readlane_b32 s{1}, v1, 3"
SPILLED_LINK = (
    f"{TO_LANES.format(30, 31)}; scratch_store_dword off, v1, off; scratch_load_dword v1, off, off; "
    f"s_waitcnt 0; {FROM_LANES.format(30, 31)}"
)
LEAF = "s_call_b64 s[30:31], leaf"


def maybe(lines):
    return f"s_cbranch_vccz 1f; {lines}; 1:"


# The kernel's body, and that of the function `own` that it may call.
FOLLOWED = {
    "loaded": (f"{LOADED}; {CALL}", ""),
    "tagged": (f"{LOADED}; s_and_b32 s4, s4, -2; {CALL}", ""),
    "from_a_vector": (f"v_readfirstlane_b32 s4, v0; v_readfirstlane_b32 s5, v1; {CALL}", ""),
    "function_or_loaded": (f"{LOADED}; {maybe(address_of('leaf'))}; {CALL}", ""),
    "undefined_on_one_path": (f"s_add_u32 s4, s2, 8; {maybe(LOADED)}; {CALL}", ""),
    "data_on_one_path": (f"{address_of('datum')}; s_add_u32 s4, s4, s2; {maybe(LOADED)}; {CALL}", ""),
    "returned": (f"s_add_u32 s4, s2, 8; s_call_b64 s[30:31], own; {CALL}", f"{LOADED}; {RETURN}"),
    "handed_back": (
        f"s_add_u32 s4, s2, 8; s_call_b64 s[30:31], own; {CALL}",
        f"s_mov_b64 s[4:5], s[0:1]; {RETURN}",
    ),
    "kept_while_another_caller_keeps_a_label": (f"{INSIDE}; {LEAF}; {LOADED}; {LEAF}; {CALL}", ""),
    "kept_while_another_caller_keeps_data": (
        f"{address_of('datum')}; {LEAF}; {address_of('leaf')}; {LEAF}; {CALL}",
        "",
    ),
    "spilled_link": ("s_call_b64 s[30:31], own", f"{SPILLED_LINK}; {RETURN}"),
    "link_in_lanes_that_another_caller_uses": (
        f"{INSIDE}; {TO_LANES.format(4, 5)}; {LEAF}; s_call_b64 s[30:31], own",
        f"{TO_LANES.format(30, 31)}; {LEAF}; {FROM_LANES.format(30, 31)}; {RETURN}",
    ),
}
REFUSED = {
    "offset": (f"{LOADED}; s_add_u32 s4, s4, 4; {CALL}", ""),
    "offset_before_a_call": (f"{LOADED}; s_add_u32 s4, s4, 4; {LEAF}; {CALL}", ""),
    "offset_in_a_callee": (f"{LOADED}; s_call_b64 s[30:31], own; {CALL}", f"s_addk_i32 s4, 4; {RETURN}"),
    "label_on_one_path": (f"{LOADED}; {maybe(INSIDE)}; {CALL}", ""),
    "label_by_a_select": (f"{INSIDE}; s_cselect_b64 s[4:5], s[4:5], s[0:1]; {CALL}", ""),
    "label_by_way_of_lanes": (
        f"{LOADED}; {maybe(INSIDE)}; {TO_LANES.format(4, 5)}; {FROM_LANES.format(4, 5)}; {CALL}",
        "",
    ),
    "label_from_a_callee": (f"{LOADED}; s_call_b64 s[30:31], own; {CALL}", f"{maybe(INSIDE)}; {RETURN}"),
    "function_masked_on_one_path": (
        f"{address_of('leaf')}; {maybe('s_xor_b32 s4, s4, s2')}; {CALL}",
        "",
    ),
    "call_of_a_link": ("s_call_b64 s[4:5], own", CALL),
    "link_offset_on_one_path": ("s_call_b64 s[30:31], own", f"{maybe('s_add_u32 s30, s30, 4')}; {RETURN}"),
    "spilled_link_offset": ("s_call_b64 s[30:31], own", f"{SPILLED_LINK}; s_add_u32 s30, s30, 4; {RETURN}"),
    "link_of_its_own_call": ("s_call_b64 s[30:31], own", f"{LEAF}; {RETURN}"),
    "link_or_function": ("s_call_b64 s[30:31], own", f"{maybe(address_of('leaf', 30))}; {RETURN}"),
}


def graph_of(body, own):
    after = function("leaf", RETURN) + function("own", own or RETURN) + ".data; datum: .long 0"
    kernel = AsmKernel(body.replace(";", "\n"), after=after.replace(";", "\n"))
    code = kernel.build()
    return Program(code).graph(code.kernels[0])


@pytest.mark.parametrize("name", FOLLOWED)
def test_a_whole_pointer_is_followed(name):
    graph = graph_of(*FOLLOWED[name])
    assert any(block.exit is Exit.END for block in graph.blocks)


@pytest.mark.parametrize("name", REFUSED)
def test_a_pointer_that_may_lead_elsewhere_is_refused(name):
    with pytest.raises(FlowError, match="cannot be told from the code"):
        graph_of(*REFUSED[name])
