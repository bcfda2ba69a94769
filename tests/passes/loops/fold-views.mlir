// RUN: opc opt %s -p fuse,fold-views

// CHECK-LABEL: @views_become_offsets
// CHECK: kernel.parallel over [i0 < 5, i1 < n] {
// CHECK-NEXT: kernel.load %x offset 40*i1 + 36 - 8*i0 : f32[]
// CHECK-NEXT: kernel.store %out, %0 offset 4*i0*n + 4*i1
graph.func @views_become_offsets(%x: f32[n, 10]) {
  %0 = graph.slice %x start [0, 9] step [1, -2] : f32[n, 5]
  %1 = graph.transpose %0 axes [1, 0] : f32[5, n]
  graph.return %1
}

// CHECK-LABEL: @equal_pieces_share_a_loop
// CHECK: kernel.parallel over [i0 < h] {
// CHECK-NEXT: kernel.load
// CHECK-NEXT: %1 = graph.exp
// CHECK-NEXT: %2 = graph.negative %1
// CHECK-NEXT: kernel.store %out, %1 offset 4*i0
// CHECK-NEXT: kernel.store %out, %2 offset 4*h + 4*i0
graph.func @equal_pieces_share_a_loop(%x: f32[h]) {
  %0 = graph.exp %x : f32[h]
  %1 = graph.negative %0 : f32[h]
  %2 = graph.concat %0, %1 axis 0 : f32[2*h]
  graph.return %2
}

// CHECK-LABEL: @unequal_pieces_have_their_own
// CHECK: kernel.parallel over [i0 < n] {
// CHECK: kernel.parallel over [i0 < m] {
// CHECK: offset 4*i0 + 4*n
graph.func @unequal_pieces_have_their_own(%a: f32[n], %b: f32[m]) {
  %0 = graph.concat %a, %b axis 0 : f32[n + m]
  graph.return %0
}

// CHECK-LABEL: @a_reshape_factors_the_loop
// CHECK: kernel.parallel over [i0 < n, i0x0 < m] {
// CHECK-NEXT: kernel.load %x offset i0*x_stride0 + i0x0*x_stride1
graph.func @a_reshape_factors_the_loop(%x: f32[n, m] strided) {
  %0 = graph.reshape %x : f32[n*m]
  graph.return %0
}

// CHECK-LABEL: @a_loop_that_cannot_be_cut_masks_its_loads
// CHECK: kernel.load %a {{.*}} mask [
// CHECK: kernel.load %b {{.*}} mask [
// CHECK: graph.where
graph.func @a_loop_that_cannot_be_cut_masks_its_loads(%a: f32[3, 2], %b: f32[3, 3]) {
  %0 = graph.concat %a, %b axis 1 : f32[3, 5]
  %1 = graph.reshape %0 : f32[15]
  %2 = graph.slice %1 start [1] step [1] : f32[14]
  graph.return %2
}

// CHECK-LABEL: @an_empty_scan_takes_no_kernel
// CHECK-NEXT: kernel.alloc
// CHECK-NEXT: graph.return
graph.func @an_empty_scan_takes_no_kernel(%x: f32[2, 3, 0]) {
  %0 = graph.scan %x kind "sum" axis 0 : f32[2, 3, 0]
  graph.return %0
}
