from wgfarm.cli import main

main()
