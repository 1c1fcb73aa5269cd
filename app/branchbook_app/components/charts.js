export default function ({ data, parentElement }) {
  const chart = parentElement.querySelector(".bb-figure") ?? parentElement.appendChild(document.createElement("div"));
  chart.classList.add("bb-figure");
  if (chart.renderedFigure !== data.figure) plot(chart, (chart.renderedFigure = data.figure));
  // Plotly would follow only the window, and the sidebar changes the width too.
  chart.resizeObserver ??= new ResizeObserver(() => chart.layout && chart.offsetWidth && window.Plotly.Plots.resize(chart));
  chart.resizeObserver.observe(chart);
  return () => {
    chart.resizeObserver.disconnect();
    window.Plotly?.purge(chart);
    chart.renderedFigure = null;
  };
}
