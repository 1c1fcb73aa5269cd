// Plotly blocks the main thread, so text is painted first, and then one chart in each frame.
function plot(element, figure, config) {
  const waitForPaint = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const loadPlotly = () =>
    new Promise((done) => document.head.append(Object.assign(document.createElement("script"), { src: "/live/plotly.js", onload: done, onerror: done })));
  const { layout } = JSON.parse(figure);
  element.replot = () => plot(element, figure, config);
  // Streamlit restyles its root element on a change of theme, and runs no script.
  window.branchbookThemeObserver ??= observeTheme(() => document.querySelectorAll(".js-plotly-plot").forEach((chart) => chart.replot?.()));
  // Reserve the chart's height up front, to prevent a layout shift.
  element.style.height = `${layout.height ?? 450}px`;
  const ready = (window.branchbookPlotting ?? Promise.resolve()).then(waitForPaint).then(() => window.Plotly ?? loadPlotly());
  window.branchbookPlotting = ready;
  ready.then(() => {
    const themed = applyTheme(figure, layout.meta);
    if (element.isConnected) window.Plotly?.react(element, themed.data, themed.layout, { displayModeBar: false, ...config });
  });
}

function isDarkTheme() {
  const [red, green, blue] = getComputedStyle(document.querySelector(".stApp")).color.match(/\d+/g).map(Number);
  return red + green + blue > 384;
}

function observeTheme(onChange) {
  let wasDark = isDarkTheme();
  const observer = new MutationObserver(() => wasDark !== (wasDark = isDarkTheme()) && onChange());
  observer.observe(document.querySelector(".stApp"), { attributeFilter: ["class"] });
  return observer;
}

// Parses `figure`, which is JSON built for either theme, with the colours of the current one.
function applyTheme(figure, { light, dark }) {
  const [from, to] = isDarkTheme() ? [light, dark] : [dark, light];
  return JSON.parse(from.reduce((json, colour, index) => json.replaceAll(colour, to[index]), figure));
}
