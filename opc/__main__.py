from opc.compiler.cli import main

main()
