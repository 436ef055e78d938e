from threadkeep.cli import main

main(prog_name="threadkeep")
