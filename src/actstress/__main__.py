from actstress.cli import main

main()
