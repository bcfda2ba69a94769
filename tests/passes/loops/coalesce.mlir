// RUN: opc opt %s -p coalesce

builtin.module attributes {graph.stage = "kernel"} {

// CHECK-LABEL: @axes_are_ordered_and_merged
// CHECK: kernel.parallel over [j < 3*n] {
// CHECK-NEXT: kernel.load %x offset 4*j
graph.func @axes_are_ordered_and_merged(%x: f32[n, 3]) {
  %out = kernel.alloc : f32[n, 3]
  kernel.launch title "k" {
    kernel.parallel over [j < 3, i < n] {
      %0 = kernel.load %x offset 12*i + 4*j : f32[]
      kernel.store %out, %0 offset 12*i + 4*j
    }
  }
  graph.return %out
}

// CHECK-LABEL: @a_broadcast_keeps_its_axis_apart
// CHECK: kernel.parallel over [j < m*n, k < 8] {
graph.func @a_broadcast_keeps_its_axis_apart(%x: f32[n, m, 8], %b: f32[8]) {
  %out = kernel.alloc : f32[n, m, 8]
  kernel.launch title "k" {
    kernel.parallel over [i < n, j < m, k < 8] {
      %0 = kernel.load %b offset 4*k : f32[]
      kernel.store %out, %0 offset 32*m*i + 32*j + 4*k
    }
  }
  graph.return %out
}

}
