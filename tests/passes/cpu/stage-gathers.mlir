// RUN: opc opt %s -p fuse,fold-views,schedule,stage-gathers --target cpu:x86-64-v3

// CHECK: kernel.scratch : i64[
// CHECK: kernel.for {{.*}} lanes 4
// CHECK: kernel.index
// CHECK-NOT: kernel.index
// CHECK: kernel.store
// CHECK-COUNT-4: kernel.for {{.*}} lanes 4
// CHECK: kernel.index
// CHECK: kernel.store %out
graph.func @chase(%next: i64[100], %start: i64[9000]) {
  %0 = graph.gather %next, %start axes [0] : i64[9000]
  %1 = graph.gather %next, %0 axes [0] : i64[9000]
  %2 = graph.gather %next, %1 axes [0] : i64[9000]
  %3 = graph.gather %next, %2 axes [0] : i64[9000]
  %4 = graph.gather %next, %3 axes [0] : i64[9000]
  graph.return %4
}
