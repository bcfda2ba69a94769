// RUN: opc opt %s -p fuse,fold-views,narrow-lookups

// CHECK-LABEL: @a_pair_of_bytes_indexes_in_32_bits
// CHECK-NOT: i64
// CHECK: graph.multiply {{.*}} : i32[]
// CHECK: kernel.index
graph.func @a_pair_of_bytes_indexes_in_32_bits(%table: f32[65536], %x: u8[999], %y: u8[999]) {
  %0 = graph.cast %x : i64[999]
  %1 = graph.cast %y : i64[999]
  %2 = graph.full value 256 : i64[]
  %3 = graph.multiply %0, %2 : i64[999]
  %4 = graph.add %3, %1 : i64[999]
  %5 = graph.gather %table, %4 axes [0] : f32[999]
  graph.return %5
}

// CHECK-LABEL: @a_sum_that_may_overflow_stays_wide
// CHECK-NOT: graph.cast {{.*}} : i32[]
// CHECK: graph.add {{.*}} : i64[]
graph.func @a_sum_that_may_overflow_stays_wide(%table: f32[100], %x: i32[999]) {
  %0 = graph.cast %x : i64[999]
  %1 = graph.add %0, %0 : i64[999]
  %2 = graph.gather %table, %1 axes [0] : f32[999]
  graph.return %2
}
