// RUN: opc opt %s -p fuse,fold-views,halve-equalities,schedule --target cpu:x86-64-v3

// CHECK-LABEL: @labels_leave_float32_its_lanes
// CHECK: kernel.for {{.*}} lanes 8
// CHECK: kernel.load %label offset {{.*}} narrow half 0 : u32[]
// CHECK: kernel.load %label offset {{.*}} + 4 narrow half 1 : u32[]
graph.func @labels_leave_float32_its_lanes(%x: f32[4096], %label: i64[4096]) {
  %three = graph.full value 3 : i64[]
  %is = graph.equal %label, %three : bool[4096]
  %e = graph.exp %x : f32[4096]
  %y = graph.where %is, %e, %x : f32[4096]
  graph.return %y
}

// CHECK-LABEL: @float64_has_no_more_lanes_to_gain
// CHECK-NOT: narrow
// CHECK: graph.return
graph.func @float64_has_no_more_lanes_to_gain(%x: f64[4096], %label: i64[4096]) {
  %three = graph.full value 3 : i64[]
  %is = graph.equal %label, %three : bool[4096]
  %e = graph.exp %x : f64[4096]
  %y = graph.where %is, %e, %x : f64[4096]
  graph.return %y
}
