// Reads a buffer larger than any cache. Writing would leave lines for the timed kernel to write back.
@group(0) @binding(0) var<storage, read_write> words: array<vec4<u32>>;

@compute @workgroup_size(128)
fn main(@builtin(global_invocation_id) id: vec3<u32>, @builtin(num_workgroups) groups: vec3<u32>) {
  for (var i = id.x; i < arrayLength(&words); i += groups.x * 128u) {
    if (all(words[i] == vec4(1u, 2u, 3u, 4u))) {
      words[i] = vec4(0u);
    }
  }
}
