"""What figures are drawn with: Vega-Lite specs in, SVG out."""
