"""What the compiler says of a program: to `explain`, to profiles and to `check_numerics`."""
