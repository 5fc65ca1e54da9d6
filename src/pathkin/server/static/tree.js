// The shortest-path tree. Each item has a separate row, so edges never overlap a title.
import { createElement, createSvgElement } from "./dom.js";
import { formatCount, formatNumber } from "./formatting.js";
import { buildViewUrl, renderItemLink } from "./navigation.js";

const MAX_EDGE_WIDTH_PX = 11;

/** Return the width in pixels of an edge, in proportion to `userCount` / `maxUserCount`. */
export function computeEdgeWidth(userCount, maxUserCount) {
  return Math.max(1.25, (MAX_EDGE_WIDTH_PX * userCount) / Math.max(maxUserCount, 6));
}

/** Build the tree of `hits` rooted at `source`, and return its nodes in preorder. */
function buildNodes(source, hits) {
  const root = { ...source, distance: 0, path: [source.id], children: [] };
  const nodeById = new Map([[source.id, root]]);
  for (const hit of hits) {
    const lastStep = hit.steps.at(-1);
    const parent = nodeById.get(lastStep.source);
    const node = { ...hit, userCount: lastStep.users, parent, children: [] };
    parent.children.push(node);
    nodeById.set(hit.id, node);
  }
  const flattenSubtree = (node) => [node, ...node.children.flatMap(flattenSubtree)];
  return flattenSubtree(root);
}

export function renderTree(source, hits) {
  const nodes = buildNodes(source, hits);
  // With length="net", edge lengths can be negative. The x axis then shows the step count.
  const hasNonNegativeLengths = hits.every((hit) => hit.steps.at(-1).length >= 0);
  const getDepth = (node) => (hasNonNegativeLengths ? node.distance : node.path.length - 1);
  const maxDepth = Math.max(...nodes.map(getDepth)) || 1;
  const maxUserCount = Math.max(...nodes.slice(1).map((node) => node.userCount));
  nodes.forEach((node, row) => Object.assign(node, { x: getDepth(node) / maxDepth, y: row + 0.5 }));

  const renderEdge = ({ id, x, y, userCount, parent }) => {
    const curveEndX = Math.min(x, parent.x + 0.05);
    return createSvgElement("path", {
      d: `M${parent.x} ${parent.y}V${y - 1}Q${parent.x} ${y} ${curveEndX} ${y}H${x}`,
      "stroke-width": computeEdgeWidth(userCount, maxUserCount),
      "data-target": id,
    });
  };
  const renderRow = (node) =>
    createElement(
      "li",
      { "data-item": node.id, "data-path": JSON.stringify(node.path), "--x": node.x },
      renderItemLink(node),
      node.parent && [
        createElement("small", {}, formatCount(node.userCount, "user")),
        createElement(
          "a.score",
          {
            href: buildViewUrl("route", { from: source.id, to: node.id }),
            title: "Distance. Show the route.",
          },
          formatNumber(node.distance),
        ),
      ],
    );
  const svgAttributes = {
    viewBox: `0 0 1 ${nodes.length}`,
    preserveAspectRatio: "none",
    "aria-hidden": true,
  };
  // Draw wide edges last, so that they are on top where several edges share a source.
  const edges = nodes
    .slice(1)
    .sort((left, right) => left.userCount - right.userCount)
    .map(renderEdge);
  return createElement(
    "div.tree",
    {},
    createSvgElement("svg", svgAttributes, edges),
    createElement("ol", {}, nodes.map(renderRow)),
  );
}
