// Adds records to the table, and hands their bodies their arguments.
#include "fusec/Ops/OpTable.h"

#include "ValAccess.h"

namespace fusec {

Signatures::Signatures(const char *text) : texts{text} {}
Signatures::Signatures(std::string text) : texts{std::move(text)} {}
Signatures::Signatures(std::initializer_list<std::string> texts) : texts(texts) {}

Added OpTable::addRecords(const Signatures &signatures, Promote promote, Autocast autocast,
                          const OpBody &body) {
  std::vector<OpRecord *> added;
  for (const std::string &text : signatures.texts) {
    OpRecord record{parseSignature(text), promote, autocast, body};
    const Signature &signature = record.signature;
    record.hasInPlaceForm = promote >= Promote::Common && signature.space == "aten" &&
                            !signature.name.ends_with('_') && !signature.params[0].isList &&
                            signature.params[0].kind == ParamKind::Tensor &&
                            signature.params[0].name == "self";
    std::deque<OpRecord> &overloads = records[signature.opName()];
    added.push_back(&overloads.emplace_back(std::move(record)));
  }
  return Added(std::move(added));
}

Added &Added::inPlace() {
  for (OpRecord *record : records)
    record->hasInPlaceForm =
        record->signature.space != "prims" && !record->signature.params[0].isWritten;
  return *this;
}

Added &Added::inPlaceView() {
  for (OpRecord *record : records)
    record->rebindsInPlace = true;
  return inPlace();
}

Added &Added::checking(void (*check)(const Vals &operands)) {
  for (OpRecord *record : records)
    record->check = check;
  return *this;
}

Added &Added::relaxed() {
  for (OpRecord *record : records)
    record->isRelaxed = true;
  return *this;
}

Added &Added::promoting(std::initializer_list<const char *> parameters) {
  for (OpRecord *record : records)
    record->promoted.assign(parameters.begin(), parameters.end());
  return *this;
}

const Arg &ArgReader::advance() {
  const std::vector<Param> &params = call.record->signature.params;
  while (++position < int(params.size()))
    if (params[position].kind != ParamKind::Ignored)
      return call.args[position];
  // Signatures that share a body may lack its last parameters, which are then None.
  static const Arg none;
  return none;
}

namespace {

template <typename T> const T &held(const Arg &arg, const Call &call) {
  if (!arg.as<T>())
    bug("the body of {} does not match its signature", toString(call.record->signature));
  return *arg.as<T>();
}

template <typename T>
T known(const std::optional<T> &value, const Trace &trace, const Param &param, const char *when) {
  if (!value)
    trace.fail(param.name, fmt::format("'{}' must be known {}", param.name, when));
  return *value;
}

} // namespace

void ArgReader::read(const Arg &arg, Arg &out) const { out = arg; }
void ArgReader::read(const Arg &arg, Val &out) const { out = held<Val>(arg, call); }
void ArgReader::read(const Arg &arg, DType &out) const { out = held<DType>(arg, call); }
void ArgReader::read(const Arg &arg, MemoryFormat &out) const {
  out = held<MemoryFormat>(arg, call);
}
void ArgReader::read(const Arg &arg, std::string &out) const { out = held<std::string>(arg, call); }

void ArgReader::read(const Arg &arg, Expr &out) const {
  const Val &x = held<Val>(arg, call);
  out = known(x.asSize(), trace, call.record->signature.params[position], "at launch");
}

void ArgReader::read(const Arg &arg, int64_t &out) const {
  Expr size;
  read(arg, size);
  out = known(size.constant(), trace, call.record->signature.params[position], "at compile time");
}

void ArgReader::read(const Arg &arg, double &out) const {
  const Val &x = held<Val>(arg, call);
  out = known(x.constant(), trace, call.record->signature.params[position], "at compile time");
}

void ArgReader::read(const Arg &arg, bool &out) const {
  double number = 0;
  read(arg, number);
  out = number != 0;
}

} // namespace fusec
