// RUN: opc opt %s -p decompose,simplify,fuse,fold-views,narrow-loads,coalesce

// CHECK-LABEL: @the_bytes_of_an_argument_are_loaded
// CHECK: kernel.parallel over {{.}}[[I:[a-z0-9]+]] < 800] {
// CHECK-NEXT: kernel.load %x offset [[I]] narrow : u8[]
// CHECK-NEXT: graph.add
graph.func @the_bytes_of_an_argument_are_loaded(%x: f64[100]) version 5 {
  %0 = graph.reinterpret %x : u8[800]
  %1 = graph.add %0, %0 : u8[800]
  graph.return %1
}

// CHECK-LABEL: @a_converted_element_has_other_bytes
// CHECK-NOT: narrow
// CHECK: graph.bitwise_right_shift
graph.func @a_converted_element_has_other_bytes(%x: f64[100]) version 5 {
  %0 = graph.cast %x : i64[100]
  %1 = graph.reinterpret %0 : u8[800]
  graph.return %1
}
