from dyood.cli import main

main()
