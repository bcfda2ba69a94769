// RUN: opc opt %s -p fuse,fold-views,schedule,hoist-reciprocals --target cpu:x86-64-v3

// CHECK-LABEL: @a_quotient_and_a_remainder_share_one_reciprocal
// CHECK: kernel.reciprocal
// CHECK-NOT: kernel.reciprocal
// CHECK: kernel.for {{.*}} lanes 32
// CHECK-DAG: kernel.divide {{[^r]*}} : u8[]
// CHECK-DAG: kernel.divide {{.*}} remainder
graph.func @a_quotient_and_a_remainder_share_one_reciprocal(%x: u8[1024], %k: u8[]) {
  %0 = graph.floor_divide %x, %k : u8[1024]
  %1 = graph.remainder %x, %k : u8[1024]
  graph.return %0, %1
}

// CHECK-LABEL: @each_lane_has_its_own_divisor
// CHECK-NOT: kernel.reciprocal
// CHECK: graph.floor_divide
graph.func @each_lane_has_its_own_divisor(%x: i64[1024], %k: i64[1024]) {
  %0 = graph.floor_divide %x, %k : i64[1024]
  graph.return %0
}
