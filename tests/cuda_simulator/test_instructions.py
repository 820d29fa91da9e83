"""Instructions against answers worked out from the PTX manual, above all at their edges."""

import struct

import pytest
import torch

from tests.cuda_simulator import simulation

KERNEL = """
.version 8.0
.target sm_80
.address_size 64
.const .align 4 .b32 table[3] = {{7, 8, 9}};
.func (.param .b32 result) twice(.param .b32 x) {{
  .reg .b32 %r<2>;
  ld.param.b32 %r1, [x]; add.s32 %r1, %r1, %r1; st.param.b32 [result+0], %r1; ret;
}}
.visible .entry test(.param .u64 output) {{
  .reg .b32 r, a, b, lane; .reg .b64 w, x, address; .reg .b16 h; .reg .pred p, q;
  .shared .align 8 .b8 cell[8];
  mov.u32 lane, %laneid;
  {};
  ld.param.u64 address, [output];
  mad.wide.u32 address, lane, 4, address;
  st.global.u32 [address], r;
}}
"""


def bits(value):
    return struct.unpack("I", struct.pack("f", value))[0]


NAN, TINY = "0f7FC00000", "0f00000001"
CASES = {
    "mul.hi.s32 r, -2, 3": -1,
    "mul.hi.u64 w, -1, 4; cvt.u32.u64 r, w": 3,
    "mad.wide.s32 w, -1, 2, 1; mov.b64 {a, r}, w": -1,
    "mul24.lo.s32 r, 0xffffff, 5": -5,
    "div.s32 r, -7, 2": -3,
    "rem.s32 r, -7, 2": -1,
    "add.cc.u32 a, -1, 2; addc.u32 r, a, 10": 12,
    "sub.cc.u32 a, 1, 2; subc.u32 r, 10, 3": 6,
    "mad.lo.cc.u32 a, -1, 1, 1; madc.hi.u32 r, -1, 2, 5": 7,
    "sad.u32 r, 3, 10, 1": 8,
    "dp4a.u32.s32 r, 0x01020304, 0xff000102, 100": 110,
    "dp2a.lo.s32.u32 r, 0xffff0002, 0x09090305, 0": 7,
    "dp2a.hi.u32.u32 r, 0x00030002, 0x0a010000, 0": 32,
    "shl.b32 r, 1, 32": 0,
    "shr.s32 r, -8, 40": -1,
    "shr.u16 h, 0x8000, 15; cvt.u32.u16 r, h": 1,
    "shf.l.wrap.b32 r, 0x80000000, 1, 33": 3,
    "shf.r.clamp.b32 r, 1, 5, 40": 5,
    "prmt.b32 r, 0x33228100, 0x77665544, 0x7409": 0x774400FF,
    "lop3.b32 r, 12, 10, 1, 0xea": 9,
    "bfe.s32 r, 0xf0, 4, 4": -1,
    "bfe.u32 r, 0xf0000000, 30, 8": 3,
    "bfi.b32 r, 0xff, 1, 4, 2": 0x31,
    "bfind.u32 r, 0": -1,
    "bfind.shiftamt.u32 r, 4": 29,
    "brev.b32 r, 6": 0x60000000,
    "clz.b64 r, 1": 63,
    "bmsk.clamp.b32 r, 30, 8": 0xC0000000,
    "mov.b16 h, 2; mov.b32 r, {h, h}": 0x20002,
    "add.rn.f32 r, 0f7F800000, 0fFF800000": 0x7FFFFFFF,
    "add.rp.f32 r, 1.0, 0f00800000": bits(1) + 1,
    f"add.rn.f32 r, {TINY}, {TINY}": 2,
    f"add.ftz.f32 r, {TINY}, {TINY}": 0,
    "add.sat.f32 r, 0.75, 0.5": bits(1),
    "fma.rn.f32 r, 0f3F800001, 0f3F7FFFFE, -1.0": bits(-(2.0**-46)),
    f"min.f32 r, {NAN}, 2.0": bits(2),
    "max.f32 r, 0f80000000, 0f00000000": 0,
    "copysign.f32 r, -1.0, 2.0": bits(-2),
    "ex2.approx.ftz.f32 r, 3.0": bits(8),
    "cvt.rni.sat.u8.f32 r, 2.5": 2,
    "cvt.rni.sat.u8.f32 r, 300.0": 255,
    "cvt.rmi.s32.f64 r, -0.5": -1,
    f"cvt.rzi.s32.f32 r, {NAN}": 0,
    "cvt.rz.f32.u32 r, 0xffffffff": bits(2**32) - 1,
    "cvt.sat.s8.s32 r, -200": -128,
    "mov.b32 a, 0x1ff; cvt.s64.s8 w, a; mov.b64 {b, r}, w": -1,
    "cvt.rn.f16.f32 h, 2049.0; cvt.f32.f16 r, h": bits(2048),
    "cvt.rn.bf16.f32 h, 259.0; cvt.f32.bf16 r, h": bits(260),
    "cvt.pack.sat.u8.s32.b32 r, 300, -4, 0x12": 0x12FF00,
    f"setp.ne.f32 p, {NAN}, 1.0; selp.b32 r, 1, 0, p": 0,
    f"setp.ltu.f32 p, {NAN}, 1.0; selp.b32 r, 1, 0, p": 1,
    "mov.pred q, 0; setp.gt.and.s32 p|q, -1, 0, !q; selp.b32 r, 1, 0, q": 1,
    "set.hi.u32.u32 r, -1, 0": -1,
    "mov.u64 x, table; ld.const.u32 r, [x+8]": 9,
    "st.shared.u8 [cell], 255; bar.sync 0; ld.shared.s8 r, [cell]": -1,
    "{ .param .b32 i; .param .b32 o; st.param.b32 [i], lane; call.uni (o), twice, (i);"
    "  ld.param.b32 r, [o]; } mov.b32 r, r": lambda lane: 2 * lane,
    "and.b32 a, lane, 1; mov.b32 r, 5; T: .branchtargets A, B; brx.idx a, T;"
    "A: mov.b32 r, 4; B: mov.b32 r, r": lambda lane: 4 + lane % 2,
    "shfl.sync.up.b32 r, lane, 2, 0, -1": lambda lane: lane - 2 * (lane > 1),
    "shfl.sync.down.b32 r, lane, 1, 0x181f, -1": lambda lane: lane + (lane % 8 < 7),
    "shfl.sync.bfly.b32 r, lane, 5, 31, -1": lambda lane: lane ^ 5,
    "shfl.sync.idx.b32 r, lane, 19, 0x101f, -1": lambda lane: lane // 16 * 16 + 3,
    "setp.lt.u32 p, lane, 3; vote.sync.ballot.b32 r, !p, -1": ~7,
    "setp.lt.u32 p, lane, 3; vote.sync.uni.pred q, p, -1; selp.b32 r, 1, 0, q": 0,
    "shr.u32 a, lane, 4; match.any.sync.b32 r, a, -1": lambda lane: 0xFFFF << (lane & 16),
    "redux.sync.add.u32 r, lane, -1": 496,
    "setp.lt.u32 p, lane, 5; bar.red.popc.u32 r, 0, p": 5,
    "st.shared.u32 [cell], 0; bar.sync 0; atom.shared.inc.u32 a, [cell], 4; bar.sync 0;"
    "ld.shared.u32 r, [cell]": 2,
    "st.shared.u32 [cell], 0; bar.sync 0; neg.s32 a, lane; red.shared.min.s32 [cell], a;"
    "bar.sync 0; ld.shared.u32 r, [cell]": -31,
}


def run(statements):
    from pyrobust._native import simulator

    results = torch.empty(len(statements), 32, dtype=torch.int32, device="cuda")
    for body, result in zip(statements, results):
        simulator.run_ptx(KERNEL.format(body), 1, 32, [simulation.current.device_address(result)])
    return results


def test_instructions_give_the_manuals_answers(simulator):
    found = dict(zip(CASES, (simulator(run, list(CASES)).long() % 2**32).tolist()))
    assert found == {
        body: [(answer(lane) if callable(answer) else answer) % 2**32 for lane in range(32)]
        for body, answer in CASES.items()
    }


@pytest.mark.parametrize(
    "statement",
    [
        "fns.b32 r, 1, 2, 3",
        "add.sat.s32 r, 1, 2",
        "prmt.b32.f4e r, 1, 2, 3",
        "add.f16 h, h, h",
        "bar.sync 1, 32",
        "mov.u32 r, %clock",
    ],
)
def test_an_unknown_instruction_is_an_error_even_if_it_never_runs(simulator, statement):
    with pytest.raises(RuntimeError, match=f"(?s)unknown.*{statement}"):
        simulator(run, [f"ret; {statement}"])
