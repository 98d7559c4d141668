// Draws each element that carries a figure, in the page's own colours.
// A classic script, like Plotly's, since the report inlines both.
(() => {
  const config = {
    responsive: true,
    displaylogo: false,
    showSendToCloud: false, // on by default, and it would send the results to Plotly's servers
    modeBarButtons: [["toImage", "resetScale2d"]],
    toImageButtonOptions: { scale: 2 },
  };

  function theme() {
    const style = getComputedStyle(document.body);
    const colour = (name) => style.getPropertyValue(`--${name}`).trim();
    const axis = {
      automargin: true,
      exponentformat: "none",
      separatethousands: true,
      ticklabelstandoff: 4,
      gridcolor: colour("line"),
      zerolinecolor: colour("line-strong"),
      title: { standoff: 10, font: { size: 12 } },
      // A finger on a chart should scroll the page.
      fixedrange: matchMedia("(pointer: coarse)").matches,
    };
    return {
      font: { family: style.fontFamily, size: 12, color: colour("muted") },
      paper_bgcolor: colour("surface"),
      plot_bgcolor: colour("surface"),
      margin: { l: 56, r: 16, t: 28, b: 44 },
      xaxis: axis,
      yaxis: axis,
      legend: {
        orientation: "h",
        x: 0,
        y: 1.03,
        yanchor: "bottom",
        font: { color: colour("text") },
      },
      hovermode: "closest",
      hoverlabel: { bgcolor: colour("surface"), font: { color: colour("text") }, align: "left" },
      shapedefaults: { line: { color: colour("bad") } },
      modebar: {
        orientation: "v",
        bgcolor: "transparent",
        color: colour("muted"),
        activecolor: colour("text"),
      },
    };
  }

  function followLink({ points: [{ customdata: path }] }) {
    if (path) location.assign(path);
  }

  // One at a time, so that the page scrolls meanwhile.
  async function draw(elements) {
    for (const element of elements) {
      const { data, layout } = JSON.parse(element.dataset.figure);
      await Plotly.react(element, data, { ...layout, template: { layout: theme() } }, config);
      element.removeAllListeners("plotly_click");
      element.on("plotly_click", followLink);
      await new Promise((resolve) => setTimeout(resolve));
    }
  }

  const drawNew = () => draw(document.querySelectorAll("[data-figure]:empty"));
  const drawAll = () => draw(document.querySelectorAll("[data-figure]"));

  drawNew();
  document.addEventListener("refreshed", drawNew);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
})();
