// A chain of dependent arithmetic, whose time follows the clock. It also reports how many steps it took.
@group(0) @binding(0) var<storage, read_write> results: array<vec2<u32>>;
@group(0) @binding(1) var<uniform> steps: vec4<u32>;

@compute @workgroup_size(128)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
  var x = id.x;
  var taken = 0u;
  for (; taken < steps.x; taken++) {
    x = x * x + taken;
    x ^= x >> 7u;
  }
  results[id.x % arrayLength(&results)] = vec2(taken, x);
}
