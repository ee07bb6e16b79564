from topocast.cli import main

main()
