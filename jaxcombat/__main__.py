from jaxcombat.cli import launch

launch()
