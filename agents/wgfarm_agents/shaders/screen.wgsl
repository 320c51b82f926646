// Finds the span of elements that are not certainly right. GPU arithmetic rounds, flushes subnormals and
// need not know NaNs, so special values are read as bits, and what is close to the limit is left to the host.
struct Rule {
  kind: u32,
  count: u32,
  allow_nan: u32,
  has_slack: u32,
  atol: f32,
  rtol: f32,
  whole_atol: u32,
  slot: u32,
};

@group(0) @binding(0) var<storage, read> got: array<u32>;
@group(0) @binding(1) var<storage, read> want: array<u32>;
@group(0) @binding(2) var<storage, read> slack: array<u32>;
// For each output: the complement of the first doubtful index, and the end of the span. Zeros mean none.
@group(0) @binding(3) var<storage, read_write> spans: array<atomic<u32>>;
@group(0) @binding(4) var<uniform> rule: Rule;

const FLOAT32 = 0u;
const FLOAT16 = 1u;
const INT32 = 2u;
const UINT32 = 3u;
const INFINITY = 0x7f800000u;
// The bits of 2^120. Sums of numbers below it cannot overflow.
const HUGE = 0x7b800000u;

fn within(difference: f32, size: f32, i: u32) -> bool {
  var extra = 0u;
  if (rule.has_slack != 0u) {
    extra = slack[i];
  }
  let tolerance = rule.atol + rule.rtol * size + bitcast<f32>(min(extra, HUGE));
  return extra <= INFINITY && difference * 1.000004 + 1e-36 <= tolerance;
}

fn float_is_right(a: u32, b: u32, i: u32) -> bool {
  let size = vec2(a, b) & vec2(0x7fffffffu);
  if (any(size > vec2(INFINITY))) {
    return rule.allow_nan != 0u && all(size > vec2(INFINITY));
  }
  if (a == b || all(size == vec2(0u))) {
    return true;
  }
  return all(size < vec2(HUGE)) && within(abs(bitcast<f32>(a) - bitcast<f32>(b)), bitcast<f32>(size.y), i);
}

fn integer_is_right(a: u32, b: u32, size: u32, i: u32) -> bool {
  let difference = max(a, b) - min(a, b);
  return difference <= rule.whole_atol || within(f32(difference), f32(size), i);
}

// The float32 bits of the float16 at an index of a word, subnormals included.
fn widen(word: u32, i: u32) -> u32 {
  let half = word >> (16u * (i & 1u));
  let size = half & 0x7fffu;
  let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
  return ((half & 0x8000u) << 16u) | select(normal, bitcast<u32>(f32(size) * 0x1p-24f), size < 0x400u);
}

fn is_right(i: u32) -> bool {
  switch (rule.kind) {
    case FLOAT32: { return float_is_right(got[i], want[i], i); }
    case FLOAT16: { return float_is_right(widen(got[i / 2u], i), widen(want[i / 2u], i), i); }
    case INT32: {
      let size = select(want[i], 0u - want[i], want[i] >= 0x80000000u);
      return integer_is_right(got[i] ^ 0x80000000u, want[i] ^ 0x80000000u, size, i);
    }
    case UINT32: { return integer_is_right(got[i], want[i], want[i], i); }
    default: { return got[2u * i] == want[2u * i] && got[2u * i + 1u] == want[2u * i + 1u]; }
  }
}

@compute @workgroup_size(128)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) groups: vec3<u32>) {
  var span = vec2(0u);
  for (var i = id.x; i < rule.count; i += groups.x * 128u) {
    if (!is_right(i)) {
      span = max(span, vec2(~i, i + 1u));
    }
  }
  if (span.y != 0u) {
    atomicMax(&spans[2u * rule.slot], span.x);
    atomicMax(&spans[2u * rule.slot + 1u], span.y);
  }
}
