// RUN: opc opt %s -p fuse,fold-views,schedule-sorts --target cpu:x86-64-v3

// CHECK-LABEL: @threads_share_many_rows
// CHECK: kernel.alloc private : i32[32, 1152]
// CHECK: kernel.parallel over [i0 < 100] slots [slot < 32]
// CHECK: kernel.sort {{.*}} start 0 lanes 8
graph.func @threads_share_many_rows(%x: f32[100, 1000]) version 5 {
  %0 = graph.sort %x axis 1 : f32[100, 1000]
  graph.return %0
}

// CHECK-LABEL: @a_long_row_is_cut_into_parts
// CHECK: kernel.parallel over [part < 8]
// CHECK: kernel.sort {{.*}} start 0 indices lanes 4 part [part, 8]
graph.func @a_long_row_is_cut_into_parts(%x: f32[100000]) version 5 {
  %0 = graph.argsort %x axis 0 : i64[100000]
  graph.return %0
}
