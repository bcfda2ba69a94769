// RUN: opc opt %s -p expand-nonzero

graph.func @true_indices(%mask: bool[128]) version 5 {
  %ones = graph.cast %mask : i64[128]
  %sum = graph.reduce %ones kind "sum" axes [0] : i64[1]
  %count = graph.reshape %sum : i64[]
  graph.bind %count named "k" clamp 128
  %at = graph.nonzero %mask : i64[k]
  graph.return %at
}
// The count comes from the packed words, so the mask is read once.
// CHECK: %[[WORDS:.*]] = graph.reshape {{.*}} : u64[2]
// CHECK: graph.bitwise_count %[[WORDS]]
// CHECK: graph.bind %count named "k"
// CHECK: graph.for word < 2
// CHECK: graph.iota axis 0 : i64[full]
// CHECK: graph.for bit < ones
// CHECK: graph.update_slice {{.*}} start [bit + found]
// CHECK-NOT: graph.nonzero
