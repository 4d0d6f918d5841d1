from whynx.cli import main

main(prog_name="whynx")
