import pytest

from cdna.asmkernel import AsmKernel
from cdna.toolchain import compile_hip
from engines.sites import Class, Role, SiteSpace, discover

SOURCE = r"""
#define KERNEL extern "C" __attribute__((global)) void
#define SHARED __attribute__((shared))
#define CALLED static __attribute__((device, noinline))
#define T __builtin_amdgcn_workitem_id_x()
#define LOAD(p) __hip_atomic_load(p, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_WORKGROUP)
#define CAS(p, seen, to) __hip_atomic_compare_exchange_strong( \
    p, seen, to, __ATOMIC_RELAXED, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)
#define BARRIER __builtin_amdgcn_s_barrier()
#define NAP __builtin_amdgcn_s_sleep(1)
SHARED int flags[64], data[256];
CALLED void nap() { NAP; }
CALLED void meet() { BARRIER; }
CALLED int is_ready() { return LOAD(flags); }
CALLED int flag_at(int i) { return LOAD(&flags[i]); }
CALLED int exchanged(int *p, int seen, int to) { CAS(p, &seen, to); return seen; }
CALLED int depth(int n) { return n > 0 ? depth(n - 1) * n % 7 : 1; }

KERNEL tight(int *out) { while (!LOAD(flags)); out[T] = data[T]; }
KERNEL peeled(int *out) { while (!LOAD(flags)) NAP; out[T] = data[T]; }
KERNEL divergent(int *out) { while (LOAD(&flags[T / 8]) < 3) NAP; out[T] = data[T]; }
KERNEL one_lane(int *out) { if (T == 0) while (!LOAD(flags)) NAP; BARRIER; out[T] = data[T]; }
KERNEL both(int *out) { while (!LOAD(flags) || !LOAD(flags + 9)) NAP; out[T] = data[T]; }
KERNEL bounded(int *out, int n) { for (int i = 0; i < n && !LOAD(flags); ++i) NAP; out[T] = data[T]; }
KERNEL calling(int *out) { while (!LOAD(flags)) nap(); out[T] = data[T]; }
KERNEL ring(int *out, int n) {
#pragma nounroll
  for (int i = 0; i < n; ++i) { while (LOAD(&flags[i & 3]) <= i) NAP; out[i] = data[T]; }
}
KERNEL lock(int *out) {
  while (__hip_atomic_exchange(flags, 1, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_WORKGROUP)) NAP;
  out[T] = data[T];
}

KERNEL in_a_call(int *out) { while (!is_ready()) NAP; out[T] = data[T]; }
KERNEL recursing(int *out, int n) { while (!is_ready()) out[T] = depth(n); out[T] = data[T]; }
KERNEL in_turn(int *out, int n) {
  for (int i = 1; i < n; ++i) while (!LOAD(&flags[i])) NAP;
  out[T] = data[T];
}
KERNEL counting_lock(int *out) {
  while (__hip_atomic_fetch_add(flags + T, 1, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_WORKGROUP)) NAP;
  out[T] = data[T];
}

KERNEL search_by_call(int *out) { int i = T; while (flag_at(i)) ++i; out[T] = i; }
KERNEL work_queue(int *out, int n) {
  for (int i; (i = __hip_atomic_fetch_add(flags + T, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP)) < n;)
    out[i] = 1;
}
KERNEL once(int *out) { if (LOAD(flags)) out[T] = data[T]; }
KERNEL search(int *out) { int i = T; while (LOAD(&flags[i])) ++i; out[T] = i; }
KERNEL chase(int *out) { int i = T; while (i) i = LOAD(&flags[i]); out[T] = 1; }
KERNEL converge(int *out) { while (LOAD(flags)) BARRIER; out[T] = 1; }
KERNEL converge_by_call(int *out) { while (LOAD(flags)) meet(); out[T] = 1; }
KERNEL guard(int *out, int n) {
#pragma nounroll
  for (int i = T; i < n; i += 64) if (LOAD(flags + T)) out[i] = 1;
}

KERNEL plain_spin(int *out) { while (!flags[1]) __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup"); }
KERNEL plain_bound(int *out) { for (int i = 0; i < flags[1]; ++i) out[i] = 1; }

KERNEL seed_global(int *p) { int old = p[T]; while (!CAS(p + T, &old, old * 3)); }
KERNEL seed_scalar(int *p) { int old = *p; while (!CAS(p, &old, old * 3)); }
KERNEL seed_lds(int *p) { int old = data[T]; while (!CAS(data + T, &old, old * 3)); p[T] = old; }
KERNEL seed_each_time(int *p) { int old; do old = p[T]; while (!CAS(p + T, &old, old * 3)); }
KERNEL seed_by_call(int *p) {
  int seen = p[T], guess;
  do guess = seen; while ((seen = exchanged(p + T, guess, guess * 3)) != guess);
}
KERNEL seed_first_try(int *p) {
  int seen = p[T];
  if (!CAS(p + T, &seen, seen * 3)) while (!CAS(p + T, &seen, seen * 5)) NAP;
}
KERNEL seed_upper_half(long *p) {
  long seen = ((long)((int *)(p + T))[1] << 32);
  while (!CAS(p + T, &seen, seen * 3));
}
KERNEL seed_narrow(short *p) { short seen = 0; CAS(p + T, &seen, 1); }
KERNEL seed_narrow_weak(short *p) {
  short seen = 0;
  __hip_atomic_compare_exchange_weak(p + T, &seen, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED, 4);
}
KERNEL tried_once(int *p) { int seen = p[T]; CAS(p + T, &seen, seen * 3); }
KERNEL seed_escapes(int *p) { int old = p[T]; p[T + 64] = old; while (!CAS(p + T, &old, old * 3)); }
KERNEL expected_elsewhere(int *p) { int want = p[T + 64], old; do old = want; while (!CAS(p + T, &old, 1)); }
"""


POLLING = (
    *("tight", "peeled", "divergent", "one_lane", "both", "bounded", "calling", "ring", "lock"),
    *("in_a_call", "recursing", "in_turn", "counting_lock"),
)
NOT_POLLING = (
    *("once", "search", "chase", "converge", "converge_by_call", "guard"),
    *("search_by_call", "work_queue"),
)
SEEDED = (
    *("seed_global", "seed_scalar", "seed_lds", "seed_each_time", "seed_by_call"),
    *("seed_first_try", "seed_upper_half", "seed_narrow", "seed_narrow_weak"),
)
NOT_SEEDED = ("seed_escapes", "expected_elsewhere", "tried_once")


@pytest.fixture(scope="module")
def code():
    return compile_hip(SOURCE)


@pytest.fixture(scope="module")
def unoptimized():
    return compile_hip(SOURCE, flags=["-O0"])


def sites_of(body, **options):
    code = AsmKernel(body, args=("ptr",), lds=256, **options).build()
    return discover(code, code.kernels[0])


@pytest.mark.parametrize("name", POLLING)
def test_every_read_of_a_polled_flag_is_a_poll_and_the_data_is_not(code, name):
    sites = discover(code, code.kernel(name))
    reads = [site for site in sites if site.space is SiteSpace.LDS and site.observes]
    others = [site for site in reads if site.role is not Role.POLL]
    assert sites.polls and sites.polls <= sites.synchronizing
    assert len(others) == 1


@pytest.mark.parametrize("name", NOT_POLLING)
def test_other_reads_are_data(code, name):
    sites = discover(code, code.kernel(name))
    assert any(site.space is SiteSpace.LDS for site in sites)
    assert not sites.polls


@pytest.mark.parametrize("name", POLLING + NOT_POLLING)
def test_polls_are_inferred_through_the_stack(unoptimized, name):
    sites = discover(unoptimized, unoptimized.kernel(name))
    flags = {site.address for site in sites if site.observes and (site.access.scope or site.access.atomic)}
    assert flags
    assert sites.polls == (flags if name in POLLING else set())


@pytest.mark.parametrize(("name", "polls"), [("plain_spin", 1), ("plain_bound", 0)])
def test_a_flat_load_without_scope_polls_only_in_a_loop_that_does_nothing_else(unoptimized, name, polls):
    assert len(discover(unoptimized, unoptimized.kernel(name)).polls) == polls


@pytest.mark.parametrize("name", SEEDED + NOT_SEEDED)
def test_seeds_are_inferred_through_the_stack(unoptimized, name):
    assert len(discover(unoptimized, unoptimized.kernel(name)).seeds) == (name in SEEDED)


@pytest.mark.parametrize(
    ("first", "again", "is_poll"),
    [
        ("v_lshl_add_u32 v1, v0, 2, 64", "v_add_u32 v1, 16, v0\nv_lshlrev_b32 v1, 2, v1", True),
        ("v_mad_u32_u24 v1, v0, 12, 4", "v_mul_lo_u32 v1, v0, 12\nv_or_b32 v1, 4, v1", True),
        ("s_add_i32 s3, s2, 0x400\nv_mov_b32 v1, s3", "s_addk_i32 s2, 0x400\nv_mov_b32 v1, s2", True),
        ("v_lshl_add_u32 v1, v0, 2, 64", "v_add_u32 v1, 64, v0\nv_lshlrev_b32 v1, 2, v1", False),
        (
            "v_xor_b32 v0, 5, v0\n" * 40 + "v_add_u32 v1, 8, v0",
            "v_add_u32 v1, 4, v0\nv_add_u32 v1, 4, v1",
            True,
        ),
        ("v_lshlrev_b32 v1, 2, v0", "v_lshlrev_b32 v1, 3, v0", False),
    ],
)
def test_a_test_before_the_loop_polls_if_it_reads_the_same_address(first, again, is_poll):
    test = "ds_read_b32 v2, v1\ns_waitcnt lgkmcnt(0)\nv_cmp_eq_u32 vcc, 0, v2"
    sites = sites_of(f"{first}\n{test}\ns_cbranch_vccz 2f\n{again}\n1: {test}\ns_cbranch_vccnz 1b\n2:")
    assert len(sites.polls) == 1 + is_poll


@pytest.mark.parametrize("name", SEEDED + NOT_SEEDED)
def test_seeds(code, name):
    sites = discover(code, code.kernel(name))
    loads = {site.address for site in sites if site.kind is Class.LOAD} - sites.kernarg_loads
    assert loads
    assert sites.seeds == (loads if name in SEEDED else set())


def test_classes_and_roles():
    sites = sites_of("""
        s_load_dwordx2 s[4:5], s[0:1], 0
        s_add_u32 s8, s0, 8
        s_addc_u32 s9, s1, 0
        s_load_dword s10, s[8:9], 0
        s_waitcnt lgkmcnt(0)
        s_mov_b64 s[0:1], s[4:5]
        s_load_dword s11, s[0:1], 0
        global_load_dword v1, v0, s[4:5] sc1
        flat_store_dword v[2:3], v0
        ds_add_u32 v0, v0
        ds_bpermute_b32 v4, v0, v0
        scratch_load_dword v5, off, s10
        buffer_wbl2 sc1
        s_barrier
        buffer_load_format_x v6, off, s[12:15], 0
    """)
    assert [(site.kind, site.space, site.role) for site in sites] == [
        (Class.LOAD, SiteSpace.GLOBAL, Role.KERNARG),
        (Class.LOAD, SiteSpace.GLOBAL, Role.KERNARG),
        (Class.WAIT, SiteSpace.NONE, Role.DATA),
        (Class.LOAD, SiteSpace.GLOBAL, Role.DATA),
        (Class.LOAD, SiteSpace.GLOBAL, Role.FLAG),
        (Class.STORE, SiteSpace.FLAT, Role.DATA),
        (Class.ATOMIC, SiteSpace.LDS, Role.FLAG),
        (Class.COUNTED, SiteSpace.NONE, Role.DATA),
        (Class.COUNTED, SiteSpace.NONE, Role.DATA),
        (Class.FENCE, SiteSpace.NONE, Role.DATA),
        (Class.BARRIER, SiteSpace.NONE, Role.DATA),
        (Class.UNCLASSIFIED, SiteSpace.GLOBAL, Role.DATA),
    ]
    assert (len(sites.watched), len(sites.unclassified)) == (9, 1)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("buffer_load_dword v1, v0, ttmp[4:7], 0 offen", Class.UNCLASSIFIED),
        ("buffer_load_dword v1, v0, s[4:7], src_scc offen", Class.UNCLASSIFIED),
        (".long 0xc0220406, 0x1ffffc // s_buffer_load_dword s16, s[12:15], -4", Class.UNCLASSIFIED),
        ("buffer_load_dword v1, v0, s[4:7], m0 offen", Class.LOAD),
        ("global_load_dword v1, v0, vcc", Class.LOAD),
    ],
)
def test_an_access_whose_address_no_probe_can_follow_is_unclassified(line, kind):
    assert [site.kind for site in sites_of(line)] == [kind]


def test_a_pointer_that_is_the_kernargs_on_one_path_only_is_not_theirs():
    sites = sites_of("""
        s_cmp_eq_u32 s2, 0
        s_cbranch_scc1 join
        s_load_dwordx2 s[0:1], s[0:1], 0
        s_waitcnt lgkmcnt(0)
        join:
        s_load_dword s4, s[0:1], 0
    """)
    assert [site.role for site in sites if site.touches_memory] == [Role.KERNARG, Role.DATA]


IF = "v_cmp_lt_f32 vcc, 0, v1; s_and_saveexec_b64 s[4:5], vcc;"
ELSE = (
    "s_xor_b64 s[4:5], exec, s[4:5]; v_mov_b32 v2, 1; s_andn2_saveexec_b64 s[4:5], s[4:5]; v_mov_b32 v2, 2;"
)
END_IF = "s_or_b64 exec, exec, s[4:5];"
NARROW = "s_and_saveexec_b64 s[4:5], s[6:7];"
AGAIN = "v_mov_b32 v1, 0; s_cmp_eq_u32 s2, 0; s_cbranch_scc0 1b;"  # and then the `if` is free of the value
STORE_AT_V1 = "buffer_store_dword v2, v1, s[8:11], 0 offen"
STORE = "global_store_dword v0, v2, s[0:1];"


@pytest.mark.parametrize(
    ("body", "stores"),
    [
        (STORE, 0),
        ("v_add_f32 v2, v1, v1;" + STORE, 1),
        ("v_mov_b32 v2, v1; v_mov_b32 v2, 0;" + STORE, 0),
        ("v_mov_b32 v2, v1; s_and_saveexec_b64 s[4:5], vcc; v_mov_b32 v2, 0;" + END_IF + STORE, 1),
        ("ds_bpermute_b32 v2, v0, v1; s_waitcnt 0;" + STORE, 1),
        ("global_load_dword v2, v1, s[0:1]; s_waitcnt 0;" + STORE * 2, 2),
        (IF + ELSE + END_IF + STORE, 1),
        (IF + STORE + END_IF, None),
        (IF + IF.replace("4:5", "6:7") + END_IF.replace("4:5", "6:7") + STORE, None),
        ("v_cmp_eq_u32 vcc, 0, v1; s_cbranch_vccz 1f;" + STORE + "1:", None),
        ("buffer_store_dword v2, v1, s[4:7], 0 offen", None),
        ("scratch_store_dword off, v1, off", None),
        ("v_cmp_eq_u32 vcc, 0, v1; s_cbranch_vccz 1f; v_mov_b32 v2, 1; 1:;" + STORE, 1),
        ("v_cmp_eq_u32 vcc, 0, v1; s_cbranch_vccz 1f; v_mov_b32 v3, 1; 1:;" + STORE, 0),
        ("v_cmp_eq_u32 vcc, 0, v1; s_cbranch_vccz 1f; s_endpgm; 1:;" + STORE, None),
        ("1:; v_cmp_eq_u32 vcc, 0, v1; s_cbranch_vccz 1b;" + STORE, None),
        (IF + ELSE + END_IF + "v_mov_b32 v1, 0;" + NARROW + END_IF + STORE_AT_V1, 1),
        ("1:;" + IF + "s_cbranch_execz 2f; v_add_f32 v2, 1, v2; 2:;" + END_IF + AGAIN + STORE, 1),
        (NARROW + "v_mov_b32 v1, 0;" + END_IF + STORE_AT_V1, None),
    ],
)
def test_the_stores_that_take_a_loaded_value(body, stores):
    sites = sites_of(f"ds_read_b32 v1, v0; s_waitcnt lgkmcnt(0); {body}".replace(";", "\n"))
    found = sites.consumers.of(next(iter(sites)).address)
    assert (found if found is None else len(found)) == stores
