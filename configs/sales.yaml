# python train.py --config configs/sales.yaml
# The next 31 days of sales in each of four shops. docs/forecasting.md takes it from the file to the figures.
data:
  path: samples/sales.csv
  label: sales
  sequence:
    id: shop                  # one series for each shop; one model learns from them all
    time: date                # orders the rows, shows the holes, and gives the calendar of each predicted day
    window: 56                # the days that a forecast reads
    horizon: 1                # it begins with the day after them,
    steps: 31                 # and covers this many
    known: [promotion]        # planned ahead, so the model is given it for the predicted days too
  split:
    validation: 0.2           # the latest days of every shop; their forecasts still read the days before
# yaml-language-server: $schema=schema.json
