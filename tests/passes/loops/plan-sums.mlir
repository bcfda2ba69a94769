// RUN: opc opt %s -p fuse,fold-views,schedule,plan-sums --target cpu:x86-64-v3

// CHECK-LABEL: @a_long_sum_is_compensated
// CHECK: kernel.accumulate %{{[0-9]+}} kind "sum" flush 32 compensated :
graph.func @a_long_sum_is_compensated(%x: f32[64, 5000]) {
  %0 = graph.reduce %x kind "sum" axes [1] : f32[64, 1]
  graph.return %0
}

// CHECK-LABEL: @a_short_dot_is_only_contracted
// CHECK: kernel.accumulate %{{[0-9]+}} kind "sum" contract :
graph.func @a_short_dot_is_only_contracted(%x: f32[64, 512]) {
  %0 = graph.multiply %x, %x : f32[64, 512]
  %1 = graph.reduce %0 kind "sum" axes [1] : f32[64, 1]
  graph.return %1
}

// CHECK-LABEL: @integers_are_exact_already
// CHECK: kernel.accumulate %{{[0-9]+}} kind "sum" :
graph.func @integers_are_exact_already(%x: i32[64, 5000]) {
  %0 = graph.multiply %x, %x : i32[64, 5000]
  %1 = graph.reduce %0 kind "sum" axes [1] : i32[64, 1]
  graph.return %1
}

// CHECK-LABEL: @a_scan_keeps_its_order_and_its_rounding
// CHECK: kernel.accumulate %{{[0-9]+}} kind "sum" :
graph.func @a_scan_keeps_its_order_and_its_rounding(%x: f32[64, 5000]) {
  %0 = graph.multiply %x, %x : f32[64, 5000]
  %1 = graph.scan %0 kind "sum" axis 1 : f32[64, 5000]
  graph.return %1
}
