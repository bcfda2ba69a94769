// RUN: opc opt %s -p fuse,fold-views,schedule-merge-sorts --target cuda:sm_90

// CHECK-LABEL: @short_rows_share_a_block
// CHECK: chunks 125 threads 64
// CHECK: kernel.merge_sort {{.*}} team 8 tile tile
// CHECK-NOT: kernel.repeat
graph.func @short_rows_share_a_block(%x: f32[1000, 100]) version 5 {
  %0 = graph.sort %x axis 1 : f32[1000, 100]
  graph.return %0
}

// CHECK-LABEL: @five_tiles_are_merged_three_times
// CHECK: kernel.merge_sort {{.*}} indices team 256 tile tile
// CHECK: kernel.repeat index "level" count 3
// CHECK: kernel.merge_sort {{.*}} level level
graph.func @five_tiles_are_merged_three_times(%x: f32[20000]) version 5 {
  %0 = graph.argsort %x axis 0 : i64[20000]
  graph.return %0
}
