// Gives each element of an output the value that is furthest from being accepted.
struct Rule { kind: u32, count: u32 };

@group(0) @binding(0) var<storage, read_write> got: array<u32>;
@group(0) @binding(1) var<storage, read> want: array<u32>;
@group(0) @binding(2) var<uniform> rule: Rule;

const FLOAT32 = 0u;
const FLOAT16 = 1u;
const INT32 = 2u;
const UINT32 = 3u;

// A NaN, or 1234 where a NaN is wanted.
fn half(wanted: u32) -> u32 {
  return select(0x7ff9u, 0x64d2u, (wanted & 0x7fffu) > 0x7c00u);
}

fn word(i: u32) -> u32 {
  let high_bit = want[i] >= 0x80000000u;
  switch (rule.kind) {
    case FLOAT32: { return select(0x7ff97ff9u, 0x449a4000u, (want[i] & 0x7fffffffu) > 0x7f800000u); }
    case FLOAT16: { return half(want[i]) | (half(want[i] >> 16u) << 16u); }
    case INT32: { return select(0x80000000u, 0x7fffffffu, high_bit); }
    case UINT32: { return select(0xffffffffu, 0u, high_bit); }
    default: {
      let end = select(vec2(0u, 0x80000000u), vec2(0xffffffffu, 0x7fffffffu), want[i | 1u] >= 0x80000000u);
      return end[i & 1u];
    }
  }
}

@compute @workgroup_size(128)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) groups: vec3<u32>) {
  for (var i = id.x; i < arrayLength(&want); i += groups.x * 128u) {
    got[i] = word(i);
  }
}
