from stoker.programs import run_stoker

run_stoker()
