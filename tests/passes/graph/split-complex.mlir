// RUN: opc opt %s -p split-complex

// CHECK-LABEL: @only_what_is_in_memory_stays_complex
// CHECK-NEXT: %0 = graph.slice %z start [1] step [1] : c64[n]
// CHECK-NEXT: %1 = graph.real %0 : f32[n]
// CHECK-NEXT: %2 = graph.imag %0 : f32[n]
// CHECK-NEXT: %3 = graph.negative %1 : f32[n]
// CHECK-NEXT: %4 = graph.negative %2 : f32[n]
// CHECK-NEXT: %5 = graph.reduce %3 kind "sum" axes [0] : f32[1]
// CHECK-NEXT: %6 = graph.reduce %4 kind "sum" axes [0] : f32[1]
// CHECK-NEXT: graph.complex %5, %6 : c64[1]
graph.func @only_what_is_in_memory_stays_complex(%z: c64[n + 1]) version 5 {
  %0 = graph.slice %z start [1] step [1] : c64[n]
  %1 = graph.negative %0 : c64[n]
  %2 = graph.reduce %1 kind "sum" axes [0] : c64[1]
  graph.return %2
}

// CHECK-LABEL: @a_product_is_a_loop
// CHECK: graph.for step < n carries
// CHECK: graph.subtract
// CHECK: graph.add
// CHECK: graph.complex
graph.func @a_product_is_a_loop(%z: c128[n]) version 5 {
  %0 = graph.reduce %z kind "prod" axes [0] : c128[1]
  graph.return %0
}
