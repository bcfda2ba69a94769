// RUN: opc opt %s -p split-reductions,fuse,fold-views,schedule,jam-rows --target cpu:x86-64-v3

// CHECK-LABEL: @eight_rows_share_a_load_and_a_store_of_their_totals
// CHECK: kernel.for over [i0 < 4] {
// CHECK-NEXT: kernel.for over [i1 < 1000] lanes 8 {
// CHECK-NEXT: kernel.load %x
// CHECK-NEXT: kernel.load
// CHECK-NOT: kernel.store
// CHECK: kernel.load %x offset {{.*}} + 28000
// CHECK-NEXT: graph.add
// CHECK-NEXT: kernel.store
graph.func @eight_rows_share_a_load_and_a_store_of_their_totals(%x: f32[640, 1000]) {
  %0 = graph.reduce %x kind "sum" axes [0] : f32[1, 1000]
  graph.return %0
}

// CHECK-LABEL: @long_rows_go_four_at_a_time_and_the_others_alone
// CHECK: kernel.parallel over [i0 < 252] {
// CHECK-NEXT: kernel.if that [249 >= i0]
// CHECK-NEXT: kernel.reduce {{.*}} unroll 2 : f32[], f32[], f32[], f32[] {
// CHECK: kernel.if that [i0 >= 250]
// CHECK-NEXT: kernel.reduce {{.*}} unroll 2 : f32[] {
graph.func @long_rows_go_four_at_a_time_and_the_others_alone(%x: f32[1002, 4096]) {
  %0 = graph.reduce %x kind "sum" axes [1] : f32[1002, 1]
  graph.return %0
}
