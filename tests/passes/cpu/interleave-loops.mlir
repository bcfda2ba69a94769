// RUN: opc opt %s -p fuse,fold-views,schedule,interleave-loops --target cpu:x86-64-v4

// CHECK-LABEL: @a_long_chain_takes_several_vectors
// CHECK: lanes 16 interleave 8 {
graph.func @a_long_chain_takes_several_vectors(%x: f32[65536]) {
  %0 = graph.exp %x : f32[65536]
  %1 = graph.log1p %0 : f32[65536]
  graph.return %1
}

// CHECK-LABEL: @a_short_row_leaves_few_steps_over
// CHECK: kernel.reduce over [j < 200] lanes 16 interleave 4 :
graph.func @a_short_row_leaves_few_steps_over(%x: f32[100, 200]) {
  %0 = graph.tanh %x : f32[100, 200]
  %1 = graph.reduce %0 kind "sum" axes [1] : f32[100, 1]
  graph.return %1
}

// CHECK-LABEL: @light_work_is_left_alone
// CHECK-NOT: interleave
graph.func @light_work_is_left_alone(%x: f32[65536]) {
  %0 = graph.multiply %x, %x : f32[65536]
  graph.return %0
}

// CHECK-LABEL: @a_small_array_is_not_worth_the_copies
// CHECK-NOT: interleave
// CHECK: graph.return
graph.func @a_small_array_is_not_worth_the_copies(%x: f32[1024]) {
  %0 = graph.tanh %x : f32[1024]
  graph.return %0
}
