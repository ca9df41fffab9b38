from cfgx.cli import main

main()
