from cldnn.cli import main

main()
