// RUN: opc opt %s -p fuse,fold-views,schedule,pipeline-rows --target cpu:x86-64-v3

// CHECK-LABEL: @a_row_is_stored_while_the_next_is_summed
// CHECK: kernel.parallel over [i0_block < 32] {
// CHECK: kernel.reduce
// CHECK: kernel.for over [i0 < 15] {
// CHECK: kernel.reduce
// CHECK: kernel.store %out, %{{.*}} offset 4096*i0 + 65536*i0_block + 4*i1
// CHECK: graph.exp
// CHECK: kernel.for over [i1 < 1024]
graph.func @a_row_is_stored_while_the_next_is_summed(%x: f32[512, 1024]) {
  %0 = graph.exp %x : f32[512, 1024]
  %1 = graph.reduce %0 kind "sum" axes [1] : f32[512, 1]
  %2 = graph.divide %0, %1 : f32[512, 1024]
  graph.return %2
}

// CHECK-LABEL: @light_rows_are_left_alone
// CHECK: kernel.parallel over [i0 < 512] {
graph.func @light_rows_are_left_alone(%x: f32[512, 1024]) {
  %0 = graph.reduce %x kind "sum" axes [1] : f32[512, 1]
  %1 = graph.divide %x, %0 : f32[512, 1024]
  graph.return %1
}
