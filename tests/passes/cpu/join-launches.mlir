// RUN: opc opt %s -p merge-moments,split-reductions,fuse,fold-views,join-launches --target cpu:x86-64-v3

// CHECK-LABEL: @a_run_of_rows_is_read_again_from_the_cache
// CHECK: kernel.parallel over [i0_run < 256] {
// CHECK: kernel.load %x
// CHECK-NOT: kernel.launch
// CHECK: kernel.load %x
// CHECK: kernel.launch
// CHECK-NOT: kernel.load %x
// CHECK: graph.return
graph.func @a_run_of_rows_is_read_again_from_the_cache(%x: f32[8192, 4096]) {
  %0 = graph.reduce %x kind "max" axes [0] : f32[1, 4096]
  %1 = graph.subtract %x, %0 : f32[8192, 4096]
  %2 = graph.exp %1 : f32[8192, 4096]
  %3 = graph.reduce %2 kind "sum" axes [0] : f32[1, 4096]
  graph.return %3
}
