// Finds the part of a JSON Schema that describes a value. It is read for wording and for forms. The API does the judging.

const DEEPEST = 8;

export class Guide {
  /** `schemas` all describe one value. References are followed, and alternatives are all kept. */
  constructor(root, schemas = [root]) {
    this.root = root;
    this.schemas = [...new Set(schemas.flatMap((schema) => this.#unfold(schema, 0)))];
    // A referenced model's title names its type, as "Diagnosis" does, and not the field that holds it.
    this.title = agreed(schemas, "title");
    this.description = agreed(schemas, "description") ?? agreed(this.schemas, "description");
  }

  keyword(name) {
    return this.schemas.find((schema) => Object.hasOwn(schema, name))?.[name];
  }

  get types() {
    const typeOf = (schema) => schema.type ?? (schema.properties ? "object" : schema.items ? "array" : []);
    return this.schemas.flatMap(typeOf).map((type) => (type === "integer" ? "number" : type));
  }

  /** Whether a value of the kind `now` is to be edited as this type. A new one is an empty string. */
  isA(type, now) {
    return now === type || (this.types.includes(type) && !this.types.includes(now));
  }

  /** Its only values, if it lists them. */
  get options() {
    const own = (schema) => schema.enum ?? (Object.hasOwn(schema, "const") ? [schema.const] : null);
    const isOpen = this.schemas.some((schema) => !own(schema) && schema.type && schema.type !== "null");
    const values = this.schemas.flatMap((schema) => own(schema) ?? (schema.type === "null" ? [null] : []));
    return this.schemas.some(own) && (!isOpen || !(this.keyword("anyOf") ?? this.keyword("oneOf"))) ? values : undefined;
  }

  get names() {
    return [...new Set(this.schemas.flatMap((schema) => Object.keys(schema.properties ?? {})))];
  }

  requires(name) {
    const records = this.schemas.filter((schema) => Object.hasOwn(schema.properties ?? {}, name));
    return records.length > 0 && records.every((schema) => schema.required?.includes(name));
  }

  property(name) {
    const own = (schema) => (Object.hasOwn(schema.properties ?? {}, name) ? schema.properties[name] : null);
    const named = this.schemas.map(own).filter(Boolean);
    if (named.length) return new Guide(this.root, named);
    // Here the key is data, and a title that all keys share would hide it.
    const shared = this.schemas.map((schema) => ({ allOf: [schema.additionalProperties] }));
    return new Guide(this.root, shared);
  }

  item(place) {
    return new Guide(
      this.root,
      this.schemas.map((schema) => schema.prefixItems?.[place] ?? schema.items),
    );
  }

  #unfold(schema, depth) {
    if (!schema || typeof schema !== "object" || depth > DEEPEST) return [];
    const steps = schema.$ref?.startsWith("#") ? schema.$ref.split("/").slice(1) : null;
    const target = steps?.reduce((at, step) => at?.[step.replaceAll("~1", "/").replaceAll("~0", "~")], this.root);
    const others = [target, schema.allOf, schema.anyOf, schema.oneOf].flat();
    return [schema, ...others.flatMap((other) => this.#unfold(other, depth + 1))];
  }
}

/** Where alternatives word a field differently, none of them is used: it could be the wrong one. */
function agreed(schemas, keyword) {
  const found = new Set(schemas.map((schema) => schema?.[keyword]).filter((text) => typeof text === "string"));
  return found.size === 1 ? [...found][0] : undefined;
}
