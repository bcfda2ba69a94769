// RUN: opc opt %s -p fuse,fold-views,schedule,interleave-stores --target cpu:x86-64-v3

// CHECK-LABEL: @both_parts_are_one_store
// CHECK: kernel.for over [i0 < 64] lanes 8 {
// CHECK: kernel.store %out, %{{[0-9]+}}, %{{[0-9]+}} offset 8*i0
// CHECK-NOT: kernel.store
graph.func @both_parts_are_one_store(%x: f32[64], %y: f32[64]) version 5 {
  %0 = graph.complex %x, %y : c64[64]
  graph.return %0
}
