from reloader.cli import main

main()
